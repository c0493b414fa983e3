version: v2
clean: true
inputs:
  - directory: ../../../proto
plugins:
  - local: node_modules/.bin/protoc-gen-es
    out: gen
    opt: [target=js, import_extension=js]
