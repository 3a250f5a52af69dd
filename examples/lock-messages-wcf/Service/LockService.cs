using System.ServiceModel;
using System.Text;
using System.Text.RegularExpressions;

namespace LockMessages;

[ServiceBehavior(InstanceContextMode = InstanceContextMode.Single)]
public sealed class LockService : ILockService
{
    private const string Log = "log.txt";
    private const string Received = "\treceived ";

    /// <summary>A call comes again if the service dies between writing it and returning. Its text and time tell it from others.</summary>
    private readonly HashSet<string> _written =
        File.Exists(Log) ? [.. File.ReadLines(Log).Select(line => line.Split([Received], StringSplitOptions.None)[0])] : [];

    public void SendLockMessage(string msg, DateTime sendDate)
    {
        var call = Describe(msg, sendDate);
        using var file = new FileStream(Log, FileMode.Append);
        if (!_written.Contains(call))
        {
            var line = Encoding.UTF8.GetBytes($"{call}{Received}{DateTime.Now:O}\n");
            file.Write(line, 0, line.Length);
            file.Flush();
            _written.Add(call);
        }

        file.Flush(flushToDisk: true);
    }

    public void SendToOutputWindow(string msg, DateTime sendDate) => Console.WriteLine(Describe(msg, sendDate));

    private static string Describe(string text, DateTime sent) => $"{Regex.Replace(text, @"\p{Cc}", " ")}\tsent {sent:O}";
}
