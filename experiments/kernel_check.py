"""Another name for `wideattn check-device`, which holds the kernels to plain attention."""

import sys

from wideattn.cli import main

if __name__ == "__main__":
    sys.argv[1:1] = ["check-device"]
    main()
