# A sweep as a RayJob whose GPU workers start on demand, for KubeRay 1.6 or newer:
#
#     docker build --file scripts/Dockerfile --tag YOUR_IMAGE . && docker push YOUR_IMAGE
#     kubectl apply -f scripts/kuberay-job.yaml
#
# YOUR_CLAIM is a volume claim that holds the folder data/ and supports file locks. Only the head mounts it.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: clusternet-sweep
spec:
  entrypoint: clusternet sweep /work/data --out /work/study --address auto --gpus 4
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 60
  backoffLimit: 3 # a retry resumes the study
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token # KubeRay makes the token and hands it to every Ray container
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      idleTimeoutSeconds: 120
    headGroupSpec:
      rayStartParams: {num-cpus: "0", num-gpus: "0", disable-usage-stats: "true"}
      template:
        spec:
          restartPolicy: Never # which this autoscaler needs
          # The image's user may write to the volume. Without the policy, each start would open a study to its group.
          securityContext: {fsGroup: 1000, fsGroupChangePolicy: OnRootMismatch}
          containers:
            - name: head
              image: &image YOUR_IMAGE
              resources: # the head reads the files, holds the graphs and computes the results
                requests: &head {cpu: "4", memory: 16Gi}
                limits: *head
              volumeMounts:
                - {name: work, mountPath: /work}
          volumes:
            - name: work
              persistentVolumeClaim: {claimName: YOUR_CLAIM}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: *image
                resources:
                  requests: &worker {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
                  limits: *worker
