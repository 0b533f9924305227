"""A file's words, and the packets among them: a header, then seven words of payload."""

import cython
from cython.cimports.libc.stdint import uint8_t, uint32_t
from cython.cimports.libc.string import memmove
from cython.cimports.spanloom.model._columns import Bytes, Memory

# A packet is judged by what follows it, and that by what follows in turn.
LOOKAHEAD = cython.declare(cython.int, 16)
SEPARATOR = cython.declare(cython.int, 16)
OTHER = cython.declare(cython.int, 17)
DIGITS = cython.declare(uint8_t[256], [OTHER] * 256)
for value, letter in [*enumerate(b"0123456789abcdef"), *enumerate(b"ABCDEF", 10)]:
    DIGITS[letter] = value
for letter in bytearray(b' \t\r\n,;"\xef\xbb\xbf'):
    DIGITS[letter] = SEPARATOR


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def is_header(word: uint32_t) -> cython.bint:
    if word & 0x70008FE0 or (word >> 12 & 7) > 4:
        return False
    word ^= word >> 16
    word ^= word >> 8
    return 0x6996 >> ((word ^ word >> 4) & 15) & 1


class Packets:
    def __init__(self) -> None:
        self.memory = Memory()

    def room(self, count: cython.Py_ssize_t) -> cython.pointer[uint32_t]:
        """Forgets the words that have been read."""
        self.count -= self.at
        if self.count:
            memmove(self.words, self.words + self.at, 4 * self.count)
        self.at = 0
        self.words = cython.cast(
            cython.pointer[uint32_t], self.memory.room(4 * (self.count + count))
        )
        return self.words + self.count

    def add_binary(self, data: bytes) -> None:
        given: Bytes = data
        count: cython.Py_ssize_t = len(data) // 4
        words: cython.pointer[uint32_t] = self.room(count)
        at: cython.Py_ssize_t
        for at in range(count):
            top: uint32_t = given[3]
            words[at] = given[0] | given[1] << 8 | given[2] << 16 | top << 24
            given += 4
        self.count += count

    def add_text(self, text: bytes) -> None:
        """It must not end within a word. Lines of other text before the first word are a title."""
        at: Bytes = text  # a NUL follows it
        end: Bytes = at + len(text)
        word: cython.pointer[uint32_t] = self.room(len(text) // 2 + 1)
        while at < end:
            if DIGITS[at[0]] == SEPARATOR:
                at += 1
                continue
            if at[0] == 48 and at[1] | 32 == 120:  # 0x
                at += 2
            first: Bytes = at
            number: uint32_t = 0
            while DIGITS[at[0]] < SEPARATOR:
                number = number << 4 | DIGITS[at[0]]
                at += 1
            if 0 < at - first <= 8 and (at == end or DIGITS[at[0]] == SEPARATOR):
                word[0] = number
                word += 1
                self.has_words = True
                continue
            self.dropped += self.has_words
            while at < end and at[0] != 10 and at[0] != 13:
                at += 1
        self.count = word - self.words

    def count_telling(self) -> int:
        """Reads them all. Small numbers pass for a header, but not for a payload."""
        count: cython.Py_ssize_t = 0
        at: cython.int
        while self.advance():
            large: cython.int = 0
            for at in range(self.kept):
                large += 7 if self.payload[at] >> 27 == 0x1E else self.payload[at] > 0xFFFFFF
            count += large >= 6
        return count

    def is_boundary(self, at: cython.Py_ssize_t) -> cython.bint:
        return at >= self.count or self.words[at] == 0 or is_header(self.words[at])

    def advance(self) -> cython.bint:
        """To the next packet, if one is at hand."""
        while self.at < self.count and (self.has_ended or self.count - self.at >= LOOKAHEAD):
            word: cython.pointer[uint32_t] = self.words + self.at
            self.ends_padded = word[0] == 0
            if not is_header(word[0]) or (self.is_lost and not self.is_boundary(self.at + 8)):
                self.is_lost |= word[0] != 0
                self.dropped += word[0] != 0
                self.at += 1
                continue
            self.header, self.payload, self.is_lost = word[0], word + 1, False
            self.size, self.lacks_words = min(7, self.count - self.at - 1), False
            early: cython.int
            if not self.is_boundary(self.at + 8):
                for early in range(7, 0, -1):
                    if is_header(word[early]) and self.is_boundary(self.at + early + 8):
                        self.size, self.lacks_words = early - 1, True
                        break
            self.at += self.size + 1
            self.kept = self.size
            if self.at == self.count or self.words[self.at] == 0:
                while self.kept and word[self.kept] == 0:
                    self.kept -= 1
            self.short += self.kept < 7 and not self.lacks_words
            self.packets += 1
            return True
        return False
