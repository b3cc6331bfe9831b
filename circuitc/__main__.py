import sys

from circuitc.cli.main import main

sys.exit(main())
