"""Derivatives that the user declares: ``custom_jvp``, ``custom_vjp`` and ``scalar_rule``."""
