"""Pydantic models of the custom resources. The CRDs and the API reference are generated from them."""
