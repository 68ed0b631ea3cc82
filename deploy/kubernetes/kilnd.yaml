# kilnd on each node that is labelled kiln/gpu=nvidia or kiln/gpu=amd. It takes one GPU from the vendor's
# device plugin. Checked against Kubernetes' schemas, but never run on a cluster: see docs/install.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: kilnd
data:
  kilnd.conf: |
    [daemon]
    socket = /run/kiln
    group = 5456
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kilnd-nvidia
spec:
  selector:
    matchLabels: {app: kilnd-nvidia}
  template:
    metadata:
      labels: {app: kilnd-nvidia}
    spec:
      nodeSelector: {kiln/gpu: nvidia}
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      # Leave this out where NVIDIA's runtime is the nodes' default.
      runtimeClassName: nvidia
      automountServiceAccountToken: false
      securityContext:
        runAsUser: 5456
        runAsGroup: 5456
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # The kubelet makes the folder for root.
        - name: folder
          image: kiln:0.1.0
          command: [install, -d, -o, "5456", -g, "5456", -m, "0750", /run/kiln]
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL], add: [CHOWN, DAC_OVERRIDE, FOWNER]}
          volumeMounts:
            - {name: sockets, mountPath: /run/kiln}
      containers:
        - name: kilnd
          image: kiln:0.1.0
          args: [--config, /etc/kiln/kilnd.conf, --device, "cuda:0"]
          resources:
            limits: {nvidia.com/gpu: 1}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          startupProbe:
            exec: {command: [kiln, status]}
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 300
          readinessProbe:
            exec: {command: [kiln, status]}
            timeoutSeconds: 10
          # Slow to act, since kilnd mends device faults itself.
          livenessProbe:
            exec: {command: [kiln, status]}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 4
          volumeMounts:
            - {name: sockets, mountPath: /run/kiln}
            - {name: settings, mountPath: /etc/kiln, readOnly: true}
      volumes:
        - name: sockets
          hostPath: {path: /run/kiln, type: DirectoryOrCreate}
        - name: settings
          configMap: {name: kilnd}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kilnd-amd
spec:
  selector:
    matchLabels: {app: kilnd-amd}
  template:
    metadata:
      labels: {app: kilnd-amd}
    spec:
      nodeSelector: {kiln/gpu: amd}
      tolerations:
        - {key: amd.com/gpu, operator: Exists, effect: NoSchedule}
      automountServiceAccountToken: false
      securityContext:
        runAsUser: 5456
        runAsGroup: 5456
        # The numbers of video and render on the node, which own /dev/kfd and /dev/dri: getent group video render
        supplementalGroups: [44, 109]
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # The kubelet makes the folder for root.
        - name: folder
          image: kiln-rocm:0.1.0
          command: [install, -d, -o, "5456", -g, "5456", -m, "0750", /run/kiln]
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL], add: [CHOWN, DAC_OVERRIDE, FOWNER]}
          volumeMounts:
            - {name: sockets, mountPath: /run/kiln}
      containers:
        - name: kilnd
          image: kiln-rocm:0.1.0
          args: [--config, /etc/kiln/kilnd.conf, --device, "hip:0"]
          resources:
            limits: {amd.com/gpu: 1}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          startupProbe:
            exec: {command: [kiln, status]}
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 300
          readinessProbe:
            exec: {command: [kiln, status]}
            timeoutSeconds: 10
          # Slow to act, since kilnd mends device faults itself.
          livenessProbe:
            exec: {command: [kiln, status]}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 4
          volumeMounts:
            - {name: sockets, mountPath: /run/kiln}
            - {name: settings, mountPath: /etc/kiln, readOnly: true}
      volumes:
        - name: sockets
          hostPath: {path: /run/kiln, type: DirectoryOrCreate}
        - name: settings
          configMap: {name: kilnd}
