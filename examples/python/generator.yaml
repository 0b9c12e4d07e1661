# For openapi-python-client, which knows no JSON Lines. It then passes such bodies as files.
content_type_overrides:
  application/x-ndjson: application/octet-stream
  text/plain: application/octet-stream
