apiVersion: batch/v1
kind: Job
metadata:
  name: finetune
  namespace: vision
spec:
  template:
    spec:
      restartPolicy: Never
      tolerations:
      - key: nvidia.com/gpu
        operator: Exists
      containers:
      - name: train
        image: pytorch/pytorch
        resources:
          limits:
            nvidia.com/gpu: 4
            cpu: 16
            memory: 128Gi
