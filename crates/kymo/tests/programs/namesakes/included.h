// Lines in the middle of the function `split`.
WORK(STEPS);
