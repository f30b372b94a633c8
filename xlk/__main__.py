import sys

from xlk.cli import main

sys.exit(main())
