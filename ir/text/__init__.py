"""Read, verify and print the text of TTIR and TTGIR."""
