import unittest

from rectangle import area


class RectangleTest(unittest.TestCase):
    def test_area(self):
        self.assertEqual(area(6, 4), 24)
        self.assertEqual(area(5, 3), 15)
