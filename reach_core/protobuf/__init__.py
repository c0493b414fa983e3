"""Other people's protobuf types, learnt at run time: for gRPC providers and their importer."""
