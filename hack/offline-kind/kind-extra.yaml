# Appended to kind-config.yaml: points kubeadm at the images that images.sh puts on the nodes.
networking:
  disableDefaultCNI: true # node/network.sh stands in
kubeadmConfigPatches:
  - |
    kind: ClusterConfiguration
    imageRepository: localhost/k8s
    dns: {imageTag: offline}
    etcd: {local: {imageTag: 3.4.16}}
  - |
    kind: InitConfiguration
    patches: {directory: /kind/patches}
