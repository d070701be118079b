"""``grad``, ``jvp``, ``vjp``, Jacobians and Hessians."""
