// The labels, annotations and resources by which Kuscia's controllers speak to a node.

export const LABEL = {
  domain: 'kuscia.secretflow/namespace',
  runtime: 'kuscia.secretflow/runtime',
  node: 'kuscia.secretflow/node',
  podUid: 'kuscia.secretflow/pod-uid',
  server: 'kuscia.secretflow/communication-role-server',
  client: 'kuscia.secretflow/communication-role-client',
};

export const ANNOTATION = {
  initiator: 'kuscia.secretflow/initiator',
  imageId: 'kuscia.secretflow/image-id',
  templateVolume: 'kuscia.secretflow/config-template-volumes',
  templateValues: 'kuscia.secretflow/config-template-value-cm-name',
  compressedValues: 'kuscia.secretflow/config-value-compress-fields-name',
  ownerPod: 'kuscia.secretflow/owner-pod-name',
};

export const AGENT_TAINT = 'kuscia.secretflow/agent';
export const BANDWIDTH = 'kuscia.io/bandwidth';
