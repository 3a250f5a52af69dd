// Runs each public method of each Fixture on a new instance, from the repository's root. The usual
// test frameworks are packages, and this builds without any.
using System.Diagnostics;
using System.Reflection;
using Tests;

var tests = typeof(Fixture).Assembly.GetTypes().Where(type => type.IsSubclassOf(typeof(Fixture)))
    .SelectMany(type => type.GetMethods(BindingFlags.Public | BindingFlags.Instance | BindingFlags.DeclaredOnly))
    .Where(test => args.Length == 0 || args.Any($"{test.DeclaringType!.Name}.{test.Name}".Contains))
    .ToList();
var failed = 0;
foreach (var test in tests)
{
    var (name, clock) = ($"{test.DeclaringType!.Name}.{test.Name}", Stopwatch.StartNew());
    using var fixture = (Fixture)Activator.CreateInstance(test.DeclaringType)!;
    try
    {
        await Task.Run(() => test.Invoke(fixture, BindingFlags.DoNotWrapExceptions, null, [], null) as Task ?? Task.CompletedTask)
            .WaitAsync(10 * Patience);
        Console.WriteLine($"ok      {name} ({clock.Elapsed.TotalSeconds:F1} s)");
    }
    catch (Exception error)
    {
        failed++;
        Console.WriteLine($"FAILED  {name}\n{error}");
    }
}

Console.WriteLine($"{tests.Count - failed} passed, {failed} failed");
return failed == 0 && tests.Count > 0 ? 0 : 1;
