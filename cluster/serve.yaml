# The captioning service, for `serve run cluster/serve.yaml` or `serve deploy cluster/serve.yaml`.
# Every node must be able to read the bundle: give an absolute path on shared storage, or a URI.
http_options:
  # With another address, add `keys_file` to the arguments, or other machines are refused.
  host: 127.0.0.1
  port: 8000
logging_config:
  enable_access_log: false # The ingress writes its own, without the client's paths and queries.
applications:
  - name: uncap
    route_prefix: /
    import_path: uncap.serve:app
    args:
      models:
        default: /data/run/model
      settings:
        serve.batch: 8
