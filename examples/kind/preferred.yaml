# Lets training share leaves with inference, where it would otherwise wait.
apiVersion: leafwise.dev/v1alpha1
kind: PlacementPolicy
metadata:
  name: default
spec:
  isolation: Preferred
