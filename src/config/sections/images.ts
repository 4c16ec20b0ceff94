import { bytes, duration, httpUrl, integer, list, map, path, text, yesNo } from '../kinds.js';
import { record, setting } from '../setting.js';

const registry = record({
  host: setting(text, 'HOST or HOST:PORT, as image names spell it', { required: true }),
  username: setting(text, 'used for pulls that bring no login of their own'),
  password: setting(text, "that user's password"),
  plainHttp: setting(yesNo, 'speak HTTP, with no encryption; the default for loopback only'),
  caFile: setting(path, "certificates to trust beside the machine's"),
  skipVerify: setting(yesNo, 'speak HTTPS, but accept any certificate'),
  certFile: setting(path, 'a client certificate'),
  keyFile: setting(path, "the client certificate's key"),
  mirrors: setting(list(text), 'tried in order before the registry; each is [http://]HOST[:PORT][/PROJECT]'),
});

const builtin = record({
  name: setting(text, 'the name by which pods ask for it', { required: true }),
  entrypoint: setting(list(text), 'its program and first arguments'),
  cmd: setting(list(text), 'its default arguments'),
  env: setting(map(text), 'its environment'),
  workingDir: setting(text, 'its working folder'),
  user: setting(text, 'the user that it runs as'),
});

export const images = {
  defaultRegistry: setting(text, 'HOST[/PROJECT], where a name with fewer than two slashes is pulled from'),
  registries: setting(list(registry), 'how to reach registries', { default: [] }),
  credentialProviders: {
    config: setting(path, "kubelet's CredentialProviderConfig, or a folder of them"),
    binDir: setting(path, "the folder of those providers' programs"),
  },
  maxParallelPulls: setting(integer(1), 'how many images containerd pulls at once; any number unless given'),
  proxy: setting(httpUrl, 'the proxy for pulls, in place of HTTPS_PROXY and HTTP_PROXY'),
  stallTimeout: setting(duration, 'how long a registry may stay silent', { default: '30s' }),
  maxLayerSize: setting(bytes, 'what one layer may unpack to', { default: '64Gi' }),
  containerdHostsDir: setting(path, "containerd's config_path, where the registries' settings are then written"),
  builtin: setting(list(builtin), "images with no layers, which run this machine's own programs", { default: [] }),
  collect: {
    highPercent: setting(integer(1, 100), 'how full the disk gets before unused pulled images go; 100 for never', {
      default: 85,
    }),
    lowPercent: setting(integer(0, 100), 'how full it may then stay', { default: 80 }),
    minAge: setting(duration, 'how long a new image is left alone', { default: '2m' }),
  },
};
