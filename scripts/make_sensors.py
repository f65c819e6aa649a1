"""Write the table of `+exp=sensors`: a made-up plant's sensor log.

python scripts/make_sensors.py sensors.csv
"""

from seqexp.examples.sensors import main

if __name__ == "__main__":
    main()
