using System.Diagnostics;
using System.Reflection;

namespace Tests;

/// <summary>The usual test frameworks are packages, and the tests build without any.</summary>
internal static class Runner
{
    /// <summary>Runs each public method of each Fixture on a new instance, or those that the arguments name. Returns the exit status.</summary>
    public static int Run(string[] args)
    {
        var tests = typeof(Fixture).Assembly.GetTypes().Where(type => type.IsSubclassOf(typeof(Fixture)))
            .SelectMany(type => type.GetMethods(BindingFlags.Public | BindingFlags.Instance | BindingFlags.DeclaredOnly))
            .Where(test => !test.IsVirtual)
            .Where(test => args.Length == 0 || args.Any($"{test.DeclaringType!.Name}.{test.Name}".Contains))
            .ToList();
        var failed = 0;
        foreach (var test in tests)
        {
            var (name, clock) = ($"{test.DeclaringType!.Name}.{test.Name}", Stopwatch.StartNew());
            using var fixture = (Fixture)Activator.CreateInstance(test.DeclaringType)!;
            try
            {
                var running = Task.Run(() => test.Invoke(fixture, []) as Task ?? Task.CompletedTask);
                True(running.Wait(fixture.TimeLimit), "the test does not end");
                Console.WriteLine($"ok      {name} ({clock.Elapsed.TotalSeconds:F1} s)");
            }
            catch (Exception error)
            {
                failed++;
                Console.WriteLine($"FAILED  {name}\n{error.GetBaseException()}");
            }
        }

        Console.WriteLine($"{tests.Count - failed} passed, {failed} failed");
        return tests.Count == 0 ? 2 : failed == 0 ? 0 : 1;
    }
}
