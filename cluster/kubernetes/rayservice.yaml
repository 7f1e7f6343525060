# The captioning service, on one to eight GPUs.
# The secret `uncap` holds the storage's AWS_* variables, and the bearer keys in UNCAP_KEYS.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: uncap
spec:
  serveConfigV2: |
    http_options: {host: 0.0.0.0, port: 8000}
    logging_config: {enable_access_log: false}
    applications:
      - name: uncap
        route_prefix: /
        import_path: uncap.serve:app
        args:
          models: {default: "s3://my-bucket/run/model"}
          settings: {serve.max_replicas: 16} # Two a GPU. By default, only as many as the live nodes hold.
  rayClusterConfig:
    rayVersion: "2.61.0"
    authOptions: {mode: token} # Ray starts only with a token. KubeRay 1.6 or later makes one, as a secret.
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2, idleTimeoutSeconds: 120}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"} # It runs the driver, and no workers.
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: ray
              image: &image uncap:latest # Your build of cluster/Dockerfile.
              envFrom: &secrets
                - secretRef: {name: uncap}
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 1
        minReplicas: 1
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: ray
                image: *image
                envFrom: *secrets
                resources:
                  requests: {cpu: "8", memory: 24Gi, nvidia.com/gpu: "1"}
                  limits: {cpu: "8", memory: 24Gi, nvidia.com/gpu: "1"}
