# SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause
"""Runs modules of rdma-core's test suite where Debian puts them, most of them gzipped, and prints
one line for each test. usage: rdma_core_tests.py DIRECTORY MODULE...

LEAVE_OUT=WORD:REASON skips the tests that have the word in their names."""
import ctypes
import gc
import gzip
import importlib.machinery
import os
import random
import sys
import types
import unittest


class GzipLoader(importlib.machinery.SourceFileLoader):
    def get_code(self, fullname):
        with gzip.open(self.path) as source:
            return compile(source.read(), self.path, 'exec')


class Lines(unittest.TestResult):
    def startTest(self, test):
        random.seed(test.id())

    def addSuccess(self, test):
        print('pass', test.id())

    def addSkip(self, test, reason):
        print('skip', test.id(), reason)

    def addError(self, test, err):
        print('fail', test.id(), err[0].__name__, str(err[1]).partition('\n')[0])

    addFailure = addError


directory, *modules = sys.argv[1:]
directory = os.path.abspath(directory)
sys.path.append(directory)
sys.path_importer_cache[directory] = importlib.machinery.FileFinder(
    directory, (importlib.machinery.SourceFileLoader, ['.py']), (GzipLoader, ['.py.gz']))

# In place of the package's __init__.py, which would import every module.
package = sys.modules['tests'] = types.ModuleType('tests')
package.__path__ = [directory]
package.parser = importlib.import_module('args_parser').parser
device = os.environ['PINDOWN_TEST_DEVICE']
# Soft-RoCE's second address is its IPv4 one.
sys.argv[1:] = ['--dev', device, '--gid', '1' if device.startswith('rxe') else '0']
package.parser.parse_args()

# pyverbs 56 crashes if it collects what a skipped test leaves behind, here or as Python ends.
gc.disable()
word, _, reason = os.environ.get('LEAVE_OUT', '').partition(':')
for name in modules:
    module = importlib.import_module('tests.' + name)
    for group in unittest.defaultTestLoader.loadTestsFromModule(module):
        for test in group:
            if word and word in test.id():
                print('skip', test.id(), reason)
            else:
                test.run(Lines())
sys.stdout.flush()
ctypes.CDLL(None).exit(0)
