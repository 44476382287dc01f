"""OpenTelemetry traces to turns. Pure, and shared by the gateway, the `assemble` agent and `--from otlp`.

`otlp_json` and `otlp_protobuf` reduce an export to content-free spans, by the allow-list in `attributes`;
`work` reads a model's counts. `assembly` keeps a trace's spans until it is over, `calls` finds its model
calls, and `turns` makes events.
"""
