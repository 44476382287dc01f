from tests.support.capturing import emitter, provider

__all__ = ["emitter", "provider"]
