# A set in version 1 of the stored format. Every later version must open it: do not edit this folder.
apiVersion: v1
kind: ConfigMap
metadata:
  name: thole-set-shop
  namespace: stored-shop
  labels:
    applyset.kubernetes.io/id: applyset-uAepUYXz3xciUpPnOd-1iZTHl8MU3BPwCbefQ7hloWw-v1
  annotations:
    applyset.kubernetes.io/tooling: thole/v1
    applyset.kubernetes.io/contains-group-kinds: ClusterRole.rbac.authorization.k8s.io,ConfigMap,Gadget.gone.example,Job.batch,ServiceAccount
    applyset.kubernetes.io/additional-namespaces: stored-other
    thole.dev/lease: '{"holder":"builder/4242/ABCDEFGH","renewed":"2020-01-01T00:00:00Z","seconds":15}'
    example.invalid/note: added by someone else
data:
  jobs: '{"stored-shop/migrate":{"digest":"84bf4888.ad947e721b61700506c9bb4fdb60793f","uid":"0b0e7c5e-3d0a-4c1f-9a55-6f1d2f3a4b5c","completed":true}}'
  status: all is well
  later: a key that a later version added
