{{- if .Values.agent.enabled }}
{{- $component := dict "app.kubernetes.io/component" "agent" }}
{{- $labels := mergeOverwrite (include "leafwise.labels" . | fromYaml) $component }}
{{- $socket := .Values.agent.lldpdSocket | default "/run/lldpd/lldpd.socket" }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "leafwise.fullname" . }}-agent
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- toYaml $labels | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- mergeOverwrite (include "leafwise.selectorLabels" . | fromYaml) $component | toYaml | nindent 6 }}
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        {{- toYaml $labels | nindent 8 }}
    spec:
      serviceAccountName: {{ include "leafwise.fullname" . }}-agent
      enableServiceLinks: false
      # The ports are in the host's network namespace. The agent listens on none.
      hostNetwork: true
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- range $field := list "nodeSelector" "tolerations" }}
      {{- with index $.Values.agent $field }}
      {{ $field }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      securityContext:
        runAsUser: 0
        runAsGroup: 0
      containers:
        - name: agent
          image: {{ include "leafwise.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - agent
            - --interval={{ .Values.agent.intervalSeconds }}
            - --lldpd-socket={{ if .Values.agent.lldpdSocket }}/host/lldpd/{{ base $socket }}{{ else }}{{ $socket }}{{ end }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- toYaml .Values.agent.resources | nindent 12 }}
          securityContext:
            # Only a privileged container may open /dev/infiniband/umad*.
            privileged: true
            readOnlyRootFilesystem: true
          volumeMounts:
            - name: lldpd
              mountPath: {{ if .Values.agent.lldpdSocket }}/host/lldpd{{ else }}/run/lldpd{{ end }}
              readOnly: true
        {{- if not .Values.agent.lldpdSocket }}
        - name: lldpd
          image: {{ include "leafwise.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          # -r: it only listens.
          command: [/usr/sbin/lldpd, -d, -r, -u, {{ $socket }}]
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            requests: {cpu: 1m, memory: 16Mi}
          securityContext:
            readOnlyRootFilesystem: true
            capabilities:
              add: [NET_ADMIN, NET_RAW, SYS_CHROOT]
          volumeMounts:
            - {name: lldpd, mountPath: /run/lldpd}
        {{- end }}
      volumes:
        - name: lldpd
          {{- if .Values.agent.lldpdSocket }}
          # The folder, since lldpd makes a new socket each time it starts.
          hostPath: {path: {{ dir $socket | quote }}, type: Directory}
          {{- else }}
          emptyDir: {sizeLimit: 1Mi}
          {{- end }}
{{- end }}
