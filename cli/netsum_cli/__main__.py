import sys

from netsum_cli.main import main

sys.exit(main())
