"""Pure, per-example, float32 losses. Equation numbers are those of the SOAR paper."""
