# kubectl apply --kustomize ops/kubernetes, after you set the image and the settings. See docs/guides/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - worker.yml
  - autoscaler.yml
  - lag-exporter.yml
  - trajectory-worker.yml
  - serve.yml
  - archive.yml
  - gateway.yml  # remove it if all your agents use the Emitter

images:
  - {name: turnstream, newName: turnstream, newTag: 0.3.0}

# Generated under a name that follows its content, so that a changed setting restarts the pods.
configMapGenerator:
  - name: turnstream
    literals:
      - TURNSTREAM_BROKERS=kafka:9092
      - TURNSTREAM_APP_ID=turnstream
      - TURNSTREAM_PARTITIONS=8
      # Without an archive, remove this, and archive.yml above.
      - TURNSTREAM_ARCHIVE_URL=s3://YOUR_BUCKET/turnstream
      # Without Temporal, remove these three, and trajectory-worker.yml above.
      - TURNSTREAM_TEMPORAL_HOST=temporal-frontend:7233
      - TURNSTREAM_TEMPORAL_NAMESPACE=default
      - TURNSTREAM_TEMPORAL_TASK_QUEUE=turnstream
