# Linux machines that you reach by ssh. Each needs rsync, and any python3 with its venv module.
# Run every command from this directory; docs/clusters.md has the steps.
cluster_name: raysearch

provider:
  type: local
  head_ip: 192.0.2.10 # Edit: the machine that runs the search and stores the run directory.
  worker_ips: [192.0.2.11, 192.0.2.12] # Edit: the others, with or without GPUs.

auth:
  ssh_user: ubuntu # Edit.
  ssh_private_key: ~/.ssh/raysearch # Edit. It is copied to the head, so use a key made for this.

# Nothing below needs editing.
auth_mode: token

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
    --constraints constraints.txt --reinstall-package raysearch ".[cluster]"
  - grep -qs raysearch/venv ~/.bashrc || echo 'PATH=~/.raysearch/venv/bin:$PATH' >> ~/.bashrc

head_start_ray_commands:
  - ray stop
  # Ray's newer autoscaler never starts the workers of a `local` provider.
  # The second variable gives workers Ray's jemalloc, with which they train faster.
  - >-
    RAY_enable_autoscaler_v2=0 RAY_LD_PRELOAD_ON_WORKERS=1 ray start --head --port=6379
    --object-manager-port=8076 --node-manager-port=8077
    --include-dashboard=false --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  # The first variable accepts a Python that differs from the head's only in its patch number.
  - >-
    RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL=minor RAY_LD_PRELOAD_ON_WORKERS=1
    ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076 --node-manager-port=8077
