// The labels that a node may give itself under Kubernetes' NodeRestriction. The patterns serve JavaScript and RE2.

export const KUBERNETES_LABELS = String.raw`^([^/]*\.)?(kubernetes|k8s)\.io/`;

/** The exceptions to {@link KUBERNETES_LABELS}. */
export const KUBELET_LABELS = [
  String.raw`^([^/]*\.)?(kubelet|node)\.kubernetes\.io/`,
  String.raw`^kubernetes\.io/(hostname|os|arch)$`,
  String.raw`^beta\.kubernetes\.io/(os|arch|instance-type)$`,
  String.raw`^(topology|failure-domain\.beta)\.kubernetes\.io/(zone|region)$`,
].join('|');

export function isReservedLabel(key: string): boolean {
  return new RegExp(KUBERNETES_LABELS).test(key) && !new RegExp(KUBELET_LABELS).test(key);
}
