namespace Tests;

/// <summary>The first example, with each language's client against the other's service.</summary>
public sealed class ExampleTests : Fixture
{
    public void The_csharp_client_calls_the_rust_service() => CallThroughAnOutage(CSharp("LockClient"), [Rust("lock-service")]);

    public void The_rust_client_calls_the_csharp_service() => CallThroughAnOutage([Rust("lock-client")], CSharp("LockService"));

    private static string[] CSharp(string program) => ["dotnet", Path.GetFullPath($"target/dotnet/bin/{program}/release/{program}.dll")];

    private void CallThroughAnOutage(string[] client, string[] service)
    {
        var (shop, server) = Pair("panniebieski");
        server.Kill();
        string[] lines = ["zażółć gęślą jaźń", "second", "third"];
        Run(shop.Data, string.Join('\n', lines), client);

        var screen = Start(server.Start().Data, service).StandardOutput;
        Equal(lines, lines.Select(_ => screen.ReadLine()?.Split('\t')[0]));
        Equal(lines, File.ReadLines($"{Folder}/log.txt").Select(line => line.Split('\t')[0]));
    }
}
