using System.Net;
using System.Net.Sockets;
using System.Reflection;

namespace Tests;

/// <summary>The example's programs, which were compiled without Waypost, with the packed DLLs put beside them.</summary>
public sealed class ExampleTests : Fixture
{
    private const string Packed = "target/dotnet/feed/net48";
    private const string Queue = "mojakolejka";

    public void The_plain_wcf_programs_run_through_an_outage_and_a_kill_of_the_host()
    {
        var (shop, server) = Pair("panniebieski");
        var (client, service) = (Install("WcfLockClient"), Install("WcfLockService", WithFreeMetadataPort));
        string[] lines = ["zażółć gęślą jaźń", .. Enumerable.Range(1, 99).Select(number => $"line {number} {new string('.', 2000)}")];
        server.Kill();
        Run(shop.Data, string.Join("\n", lines), client);

        // The screen is a pipe that is not read further, so the host cannot finish before it is killed.
        var first = Start(server.Start().Data, service);
        Equal(lines[0], first.StandardOutput.ReadLine()?.Split('\t')[0]);
        Eventually(() => Logged().Count > 10);
        first.Kill();
        first.WaitForExit();
        True(Logged().Count < lines.Length);

        // This spares the test the 30 seconds until the dead host's leases run out.
        server.Run("queue", "release", Queue);
        var second = Start(server.Data, service);
        var screen = second.StandardOutput.ReadToEndAsync();
        Eventually(() => Logged().Count >= lines.Length && new MessageQueue(Queue, server.Connection).GetCount() == 0);
        second.StandardInput.Close();
        Contains(lines.Last(), screen.Result);
        second.WaitForExit();
        Equal(0, second.ExitCode);
        Equal(lines, Logged());
    }

    public void A_misspelt_attribute_stops_the_program_by_name()
    {
        var service = Start(Folder, Install("WcfLockService", text => text.Replace("name=\"Workgroup\"", "name=\"Workgroup\" retryCount=\"1\"")));
        Contains("retryCount", service.StandardError.ReadToEnd());
        service.WaitForExit();
        True(service.ExitCode != 0);
    }

    public void The_programs_name_no_waypost_assembly_and_the_packed_ones_are_strong_named_and_fit_each_other()
    {
        static AssemblyName[] References(string file) => Assembly.ReflectionOnlyLoadFrom(file).GetReferencedAssemblies();
        var used = new[] { "WcfLockClient", "WcfLockService" }.SelectMany(program => References(Built(program))).Select(name => name.Name);
        Equal(new[] { "System.ServiceModel" }, used.Except(["mscorlib", "System", "System.Core"]));

        // .NET Framework, unlike Mono, loads only the very version that is named.
        var packed = Directory.GetFiles(Packed).ToDictionary(file => file, AssemblyName.GetAssemblyName);
        True(packed.Values.All(name => name.GetPublicKeyToken().Length > 0));
        var wanted = packed.Keys.SelectMany(References).Where(name => packed.Values.Any(one => one.Name == name.Name));
        Equal(Array.Empty<string>(), wanted.Select(name => name.FullName).Except(packed.Values.Select(name => name.FullName)));
    }

    private static string Built(string program) => $"target/dotnet/bin/{program}/release/{program}.exe";

    private static string WithFreeMetadataPort(string configuration)
    {
        var listener = new TcpListener(IPAddress.Loopback, 0);
        listener.Start();
        var free = listener.LocalEndpoint.ToString();
        listener.Stop();
        return configuration.Replace("localhost:8733", free);
    }

    private List<string> Logged()
    {
        using var log = new StreamReader(new FileStream($"{Folder}/log.txt", FileMode.Open, FileAccess.Read, FileShare.ReadWrite));
        return [.. log.ReadToEnd().Split(['\n'], StringSplitOptions.RemoveEmptyEntries).Select(line => line.Split('\t')[0])];
    }

    /// <summary>Returns the command that runs the program.</summary>
    private string[] Install(string program, Func<string, string>? editConfiguration = null)
    {
        foreach (var file in Directory.GetFiles(Packed).Append(Built(program)))
        {
            File.Copy(file, Path.Combine(Folder, Path.GetFileName(file)), overwrite: true);
        }

        var configuration = File.ReadAllText($"{Built(program)}.config");
        File.WriteAllText($"{Folder}/{program}.exe.config", editConfiguration?.Invoke(configuration) ?? configuration);
        return ["env", "LC_ALL=C.UTF-8", "mono", $"{program}.exe"];
    }
}
