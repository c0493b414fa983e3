"""What every gRPC server of Reach has in common."""
