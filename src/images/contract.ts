/** What an image says about running it. The names are those of the OCI image configuration. */
export interface ImageConfig {
  Entrypoint?: string[] | null;
  Cmd?: string[] | null;
  Env?: string[] | null;
  User?: string;
  WorkingDir?: string;
  StopSignal?: string;
  Labels?: Record<string, string> | null;
  Volumes?: Record<string, unknown> | null;
}

export interface Image {
  /** `sha256:` and the digest of the image's configuration. */
  id: string;
  /** Full names with a tag. */
  tags: string[];
  /** Full names with a manifest digest: `registry/name@sha256:…`. */
  digests: string[];
  sizeBytes: number;
  config: ImageConfig;
  /** Its processor type in OCI's words (`amd64`), where known. */
  architecture?: string;
  /** Never collected, since it could not be fetched again: a loaded or builtin image. */
  pinned: boolean;
  /** The operator pulled it with a login that the node does not have. It is not collected, but may be pruned. */
  kept?: true;
}

export interface RegistryLogin {
  username?: string;
  password?: string;
  identityToken?: string;
  registryToken?: string;
}

/** A login from a pod's pull secret. */
export interface PodLogin {
  login: RegistryLogin;
  /** Digests that stand for the login and for its Secret. A pod that has either of them has the same rights. */
  credentialIds: string[];
}

export interface PullOptions {
  /** Sent to the reference's own registry and its token service, and to no one else. */
  login?: RegistryLogin;
  /** Given if the login is a pod's. The pull then opens the image only to pods that have one of these. */
  credentialIds?: string[];
  /** See {@link Image.kept}. */
  kept?: true;
  /** Gives up this caller's wait. The download goes on while another caller waits for it. */
  signal?: AbortSignal;
  onProgress?(progress: { doneBytes: number; totalBytes: number }): void;
}

export interface DiskUsage {
  path: string;
  usedBytes: number;
  usedInodes: number;
}

/** A runtime's images. A `reference` is a name as users write it (`app:1`, `host/app@sha256:…`) or an image ID. */
export interface ImageService {
  /** Undefined if the image is not on this node. */
  inspect(reference: string): Promise<Image | undefined>;
  /** Resolves once containers can start from the image. */
  pull(reference: string, options?: PullOptions): Promise<Image>;
  /** Whether a pod with these credentials may use an image that `reference` found, without a pull to prove it. */
  mayUse(image: Image, reference: string, credentialIds: string[]): boolean;
  list(): Promise<Image[]>;
  /** Removing an absent image succeeds. Containers that run from it are not disturbed. */
  remove(reference: string): Promise<void>;
  usage(): Promise<DiskUsage>;
  /** Writes the files of an image that is on the node into a new folder. */
  copyImage(reference: string, target: string): Promise<void>;
}

export interface UnpackedImage {
  image: Image;
  /** Folders in overlayfs's format, the lowest first. A builtin image has none. */
  layers: string[];
}

/** What the process runtime needs of the image store. */
export interface LayerStore extends ImageService {
  /** Keeps the image's layers on disk, against every process and across restarts, until `holder` releases them. */
  lease(reference: string, holder: string): Promise<UnpackedImage>;
  /** Releasing twice is harmless. */
  release(holder: string): Promise<void>;
  /** Merges the layers into a new folder, for isolations that have no overlay. */
  copyTo(image: UnpackedImage, target: string): Promise<void>;
}
