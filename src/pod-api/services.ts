import type { Endpoints, Service } from '../kube/types.js';

/** Serves the Services of sources that have no control plane. It finds their endpoints among the node's pods. */
export interface ServiceNetwork {
  /**
   * Replaces all of one source's Services, and resolves once they are served. Never rejects.
   * `endpoints` are for Services that have no selector.
   */
  setServices(source: string, services: Service[], endpoints?: Endpoints[]): Promise<ServedServices>;
}

export interface ServedServices {
  /** Those that are served, with their cluster IPs and node ports filled in. */
  services: Service[];
  faults: ServiceFault[];
}

export interface ServiceFault {
  namespace: string;
  name: string;
  message: string;
}
