"""The bytes that memory is filled with. Each also stands for that state of a byte."""

WRITTEN, UNWRITTEN, FREED, BAND, PADDING = 0x00, 0xAB, 0xCD, 0xFD, 0xFE
