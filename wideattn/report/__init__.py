"""Reports. They read only what is on disk, and import no JAX."""
