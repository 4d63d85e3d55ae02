"""Other programs' types and runtimes: what frontends, exporters and the verifier all need of them."""
