"""Runs a fused plan: kernel by kernel (``execute``), or joined into ``routines``.

On a device, ``host_split`` keeps work on host values on the host, and ``device_scans`` runs scans.
"""
