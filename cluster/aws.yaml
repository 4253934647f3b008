# An autoscaling cluster on AWS, with spot CPU workers and GPU workers.
# NOT RUN: this file is only checked against Ray's schema. It starts machines that cost money.
# It needs boto3 and AWS credentials here. Fill in an image with any python3, its venv module and
# NVIDIA's driver. `ray down aws.yaml` terminates the machines, and deletes the run directories.
cluster_name: raysearch
auth_mode: token
max_workers: 10
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head: # On demand: it holds the run directory.
    resources: {CPU: 2} # Of its four, so that the driver has cores to itself.
    node_config:
      InstanceType: m7a.xlarge
      ImageId: &image YOUR_IMAGE_ID
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 150}}
  cpu_spot: # Started when trials queue up, or by --cpus.
    max_workers: 8
    resources: {CPU: 16}
    node_config:
      InstanceType: c7a.4xlarge
      ImageId: *image
      BlockDeviceMappings: *disk
      InstanceMarketOptions: {MarketType: spot}
  gpu: # Started only by --gpus-per-trial.
    max_workers: 2
    resources: {CPU: 4, GPU: 1}
    node_config:
      InstanceType: g6.xlarge
      ImageId: *image
      BlockDeviceMappings: *disk

file_mounts:
  ~/.raysearch/source/raysearch: ../raysearch
  ~/.raysearch/source/pyproject.toml: ../pyproject.toml
  ~/.raysearch/source/README.md: ../README.md
  ~/.raysearch/source/constraints.txt: ../constraints.txt
  ~/.raysearch/source/.python-version: ../.python-version
rsync_exclude: ["**/__pycache__"]

# Ray refuses a node whose Python or Ray differs from the head's, so uv installs the pinned ones.
setup_commands:
  - python3 -m venv ~/.raysearch/uv
  - ~/.raysearch/uv/bin/pip install --quiet --constraint ~/.raysearch/source/constraints.txt uv
  - cd ~/.raysearch/source && ../uv/bin/uv venv --quiet --allow-existing ../venv
  - >-
    cd ~/.raysearch/source && ../uv/bin/uv pip install --quiet --python ../venv --compile-bytecode
    --constraints constraints.txt --reinstall-package raysearch ".[cluster]" boto3
  - grep -qs raysearch/venv ~/.bashrc || echo 'PATH=~/.raysearch/venv/bin:$PATH' >> ~/.bashrc
head_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; RAY_LD_PRELOAD_ON_WORKERS=1 ray start --head --port=6379
    --include-dashboard=false --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  # The first variable accepts a Python that differs from the head's only in its patch number.
  - >-
    ulimit -n 65536; RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL=minor RAY_LD_PRELOAD_ON_WORKERS=1
    ray start --address=$RAY_HEAD_IP:6379
