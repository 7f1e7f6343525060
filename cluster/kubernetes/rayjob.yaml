# One run, on a cluster that lasts as long. If the job fails it is started again, and continues.
# The secret `uncap` holds the storage's AWS_* variables.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: uncap
spec:
  entrypoint: uncap fit --images s3://my-bucket/photos --sentences s3://my-bucket/sentences.txt --out s3://my-bucket/run
  runtimeEnvYAML: |
    env_vars: {PYTHONUNBUFFERED: "1"}
  backoffLimit: 2
  shutdownAfterJobFinishes: true
  rayClusterSpec:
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
        replicas: 0
        minReplicas: 0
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
