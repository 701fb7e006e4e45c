import sys

from sb3_fail.cli import main

sys.exit(main())
