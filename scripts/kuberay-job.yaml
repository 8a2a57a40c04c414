# A sweep as a RayJob, for KubeRay 1.6 or newer: kubectl apply -f scripts/kuberay-job.yaml
# Supply an image with clusternet-ray installed, and a ReadWriteMany volume claim that holds the data.
# Ray's head asks cloud metadata addresses where it runs, unless the image has ~/ray_bootstrap_config.yaml holding {}.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: clusternet-sweep
spec:
  entrypoint: clusternet sweep /work/data --out /work/study --address auto
  shutdownAfterJobFinishes: true
  backoffLimit: 3 # a retry resumes the study
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token # KubeRay makes the token and hands it to every Ray container
    headGroupSpec:
      rayStartParams: {num-cpus: "0", disable-usage-stats: "true"}
      template:
        spec:
          containers:
            - name: head
              image: &image YOUR_IMAGE
              resources:
                limits: {cpu: "2", memory: 8Gi}
              volumeMounts: &mounts
                - {name: work, mountPath: /work}
          volumes: &volumes
            - name: work
              persistentVolumeClaim: {claimName: YOUR_CLAIM}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: *image
                resources:
                  limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: 2}
                volumeMounts: *mounts
            volumes: *volumes
