from hostbench_app.cli.main import main

main()
