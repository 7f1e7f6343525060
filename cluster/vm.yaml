# Virtual machines on AWS, with up to eight GPU workers that start on demand. From the root of a checkout:
#   pip wheel --no-deps --wheel-dir dist . && ray up cluster/vm.yaml && ray dashboard cluster/vm.yaml
# First put a machine image in the place of ami-CHOOSE. Ray's default is Ubuntu 18.04, whose driver is too old for torch:
#   aws ssm get-parameter --region us-west-2 --query Parameter.Value \
#     --name /aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
# The first `ray up` makes the head's role, which may not yet hand itself to a worker. Allow that once:
#   aws iam put-role-policy --role-name ray-autoscaler-v1 --policy-name pass-role \
#     --policy-document file://cluster/vm-policy.json
cluster_name: uncap
max_workers: 8
idle_timeout_minutes: 5
provider:
  type: aws
  region: us-west-2
auth:
  ssh_user: ubuntu
docker:
  image: rayproject/ray:2.61.0-py311-cu130
  container_name: uncap
head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # It runs the driver, and no workers.
    node_config:
      InstanceType: m6i.xlarge
      ImageId: &image ami-CHOOSE
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 150}}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g6.2xlarge
      ImageId: *image
      BlockDeviceMappings: *disk
      # Ray gives the head a role that reaches S3. The workers need one too.
      IamInstanceProfile: {Name: ray-autoscaler-v1}
file_mounts:
  /tmp/uncap-wheel: dist
  /tmp/uncap-constraints.txt: constraints.txt
setup_commands:
  - pip install --constraint /tmp/uncap-constraints.txt /tmp/uncap-wheel/uncap-*.whl torchvision
head_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --head --port=6379 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
