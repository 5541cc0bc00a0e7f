{{- $ports := list (int .Values.healthPort) }}
{{- if include "leafwise.hasWebhook" . }}{{ $ports = append $ports (int .Values.webhook.port) }}{{ end }}
{{- if include "leafwise.servesMetrics" . }}{{ $ports = append $ports (int .Values.metrics.port) }}{{ end }}
{{- if ne (len $ports) (len (uniq $ports)) }}
{{- fail "healthPort, webhook.port and metrics.port must differ" }}
{{- end }}
{{- $issuer := include "leafwise.issuer" . }}
{{- $mountsCertificate := has $issuer (list "cert-manager" "helm") }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "leafwise.fullname" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "leafwise.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    type: RollingUpdate
    # The webhook must answer throughout an upgrade.
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "leafwise.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "leafwise.labels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- $annotations := deepCopy (.Values.podAnnotations | default dict) }}
      {{- with .Values.prometheus.queries }}
      {{- /* They are read at start, so an edit must replace the pod. */}}
      {{- $_ := set $annotations "checksum/queries" (toJson . | sha256sum) }}
      {{- end }}
      {{- with $annotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "leafwise.serviceAccountName" . }}
      automountServiceAccountToken: true
      # A Service named leafwise would otherwise put LEAFWISE_* variables in the operator's environment.
      enableServiceLinks: false
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . | quote }}
      {{- end }}
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- with index $.Values $field }}
      {{ $field }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "leafwise.selectorLabels" . | nindent 14 }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
        - name: operator
          image: {{ include "leafwise.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - --lease={{ .Release.Namespace }}/{{ include "leafwise.fullname" . }}
            - --health-port={{ .Values.healthPort }}
            - --unhealthy-after={{ .Values.unhealthyAfterSeconds | default 60 }}
            - --log-format={{ .Values.logFormat }}
            {{- range .Values.accelerators }}
            - --accelerator={{ . }}
            {{- end }}
            {{- if .Values.observeOnly }}
            - --observe-only
            {{- end }}
            {{- if include "leafwise.hasWebhook" . }}
            - --webhook-port={{ .Values.webhook.port }}
            {{- end }}
            {{- if $mountsCertificate }}
            - --webhook-certs=/etc/leafwise/webhook
            {{- else if $issuer }}
            - --webhook-configuration={{ include "leafwise.fullname" . }}
            {{- end }}
            {{- range include "leafwise.telemetryArgs" . | fromJsonArray }}
            - {{ . | quote }}
            {{- end }}
          ports:
            {{- if include "leafwise.servesMetrics" . }}
            - {name: metrics, containerPort: {{ .Values.metrics.port }}}
            {{- end }}
            - {name: health, containerPort: {{ .Values.healthPort }}}
            {{- if include "leafwise.hasWebhook" . }}
            - {name: webhook, containerPort: {{ .Values.webhook.port }}}
            {{- end }}
          # Five minutes for the API server to answer at all.
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          {{- if include "leafwise.hasWebhook" . }}
          # The webhook needs no cache, so a replica is ready while it is still listing a large cluster.
          readinessProbe:
            tcpSocket: {port: webhook}
            periodSeconds: 2
          # It goes on answering until its address has left the Service.
          lifecycle:
            preStop:
              sleep: {seconds: 3}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if $mountsCertificate }}
            - {name: webhook, mountPath: /etc/leafwise/webhook, readOnly: true}
            {{- end }}
            {{- if include "leafwise.prometheusFiles" . }}
            - {name: prometheus, mountPath: /etc/leafwise/prometheus, readOnly: true}
            {{- end }}
      volumes:
        {{- with include "leafwise.prometheusFiles" . }}
        - name: prometheus
          projected:
            sources:
              {{- trim . | nindent 14 }}
        {{- end }}
        {{- if $mountsCertificate }}
        - name: webhook
          secret: {secretName: {{ include "leafwise.fullname" . }}-webhook}
        {{- end }}
        # In memory, as the webhook's key is written here.
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 16Mi}
