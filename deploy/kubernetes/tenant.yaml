# A pod that uses its node's kilnd, and asks for no GPU itself.
# Checked against Kubernetes' schemas, but never run on a cluster: see docs/install.md.
apiVersion: v1
kind: Pod
metadata:
  name: kiln-tenant
spec:
  restartPolicy: OnFailure
  nodeSelector: {kiln/gpu: nvidia}
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  automountServiceAccountToken: false
  securityContext:
    # The user is the tenant, so give each workload its own. 0 and 5456 would administer the daemon.
    runAsUser: 10001
    runAsGroup: 10001
    runAsNonRoot: true
    supplementalGroups: [5456]
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: tenant
      image: kiln:0.1.0
      command: [kiln, bench, gemm, 8x256x256, --seconds, "0.01"]
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        # The folder and not its sockets, which a restart replaces.
        - {name: sockets, mountPath: /run/kiln, readOnly: true}
  volumes:
    - name: sockets
      hostPath: {path: /run/kiln, type: Directory}
