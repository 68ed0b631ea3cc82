import sys

from kiln.generate.command import main

sys.exit(main())
