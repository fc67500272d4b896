# Needs the Dask operator, the image of ./Dockerfile, and a Secret named s3 with AWS_* variables.
# The operator gives each pod DASK_SCHEDULER_ADDRESS, and removes the cluster when the job ends.
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: dcnn
spec:
  job:
    spec:
      restartPolicy: Never # OnFailure would retry bad input for ever; retry.sh does not
      containers:
        - name: job
          image: &image REGISTRY/dcnn
          args: [retry.sh, dcnn, complete, "s3://BUCKET/input.zarr", -o, "s3://BUCKET/filled.zarr",
                 --json]
          env: # the scheduler's pod may start later than this one
            - {name: DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT, value: 10m}
          envFrom: &credentials
            - secretRef: {name: s3}
          resources:
            limits: {memory: 8Gi} # see `dcnn inspect`
  cluster:
    spec:
      worker:
        replicas: 8
        spec:
          containers:
            - name: worker
              image: *image
              args: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "1", --memory-limit, 2GB,
                     --no-dashboard, --dashboard-address, "127.0.0.1:0"]
              envFrom: *credentials
              resources:
                limits: {cpu: "1", memory: 2Gi}
      scheduler:
        spec:
          containers:
            - name: scheduler
              image: *image
              args: [dask, scheduler, --no-dashboard, --dashboard-address, "127.0.0.1:0"]
              envFrom: *credentials
              ports:
                - {name: tcp-comm, containerPort: 8786, protocol: TCP}
              readinessProbe:
                tcpSocket: {port: tcp-comm}
        service:
          type: ClusterIP # whoever reaches this port can run code: keep the namespace private
          selector:
            dask.org/cluster-name: dcnn
            dask.org/component: scheduler
          ports:
            - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
