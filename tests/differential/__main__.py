import sys

from differential.command import main

sys.exit(main())
