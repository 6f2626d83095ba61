from clap_pyro.cli import main

raise SystemExit(main())
